"""One function for each command. `bisect_tool` exports them."""
