"""Reading examples from the files that people have: JSON Lines, JSON, CSV and TSV."""
