"""`python -m bisect_tool`."""

from bisect_tool.cli.main import main

main()
