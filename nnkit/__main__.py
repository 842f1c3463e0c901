from nnkit.commands.main import main

main()
