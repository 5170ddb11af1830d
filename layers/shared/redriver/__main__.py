from redriver.cli.main import main

main(prog_name="redriver")
