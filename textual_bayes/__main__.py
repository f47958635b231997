from textual_bayes.cli import main

main()
