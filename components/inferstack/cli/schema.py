"""`inferstack schema`"""

import argparse

from inferstack.reference.components import components_page
from inferstack.reference.page import reference_page
from inferstack.reference.schema import schema_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--markdown", action="store_true", help="print the reference page instead")
    parser.add_argument("--components", action="store_true", help="print the components' reference instead")


def run(arguments: argparse.Namespace) -> int:
    page = components_page if arguments.components else reference_page if arguments.markdown else schema_text
    print(page(), end="")
    return 0
