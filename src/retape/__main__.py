from retape.cli.main import main

main()
