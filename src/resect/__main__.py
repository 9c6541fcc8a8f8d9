from resect.cli import main

main()
