from tubelet_cli.main import main

main()
