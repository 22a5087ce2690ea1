from aiomr.cli import main

main()
