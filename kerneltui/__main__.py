from kerneltui.cli.main import main

main()
