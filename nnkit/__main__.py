from nnkit.commands.entry import main

main()
