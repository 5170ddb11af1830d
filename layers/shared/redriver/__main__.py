from redriver.startup import starting_up

with starting_up():
    from redriver.cli.main import main

if __name__ == "__main__":
    main(prog_name="redriver")
