from bisect_tool.cli.main import main

main()
