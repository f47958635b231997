"""The bodies of the REST API, shared by the server and the client."""
