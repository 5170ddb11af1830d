"""Lint the template three ways, since each finds mistakes that the others miss."""

import json
import sys
import tempfile
from pathlib import Path

from scripts import template
from scripts.toolchain import ToolError, offline_environment, run, sam

CFN_LINT = Path(sys.executable).with_name("cfn-lint")


def main() -> None:
    run(CFN_LINT, "template.yaml", env=offline_environment())
    print("cfn-lint: template.yaml is clean")
    with tempfile.TemporaryDirectory() as directory:
        transformed = Path(directory, "transformed.json")
        transformed.write_text(json.dumps(template.transform(template.load()), indent=1))
        run(CFN_LINT, transformed, env=offline_environment())
    print("cfn-lint: the transformed template is clean")
    print(sam("validate", "--lint"), end="")


if __name__ == "__main__":
    try:
        main()
    except ToolError as error:
        sys.exit(str(error))
