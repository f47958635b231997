"""Charts. matplotlib is slow to import, so import these modules late."""
