from agentgate.cli.main import main

main()
