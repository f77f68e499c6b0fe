"""A docstring, as a description and those of the arguments."""

import re

import docstring_parser

# The arguments' sections in Google's, NumPy's and Sphinx's style. The parser knows only some of
# the other sections, so they are kept as written.
_ARGUMENTS = re.compile(
    r"""^(?:Args|Arguments|Parameters|Params):[ ]*\n(?:[ \t].*\n|\n)*
      | ^Parameters\n-+\n(?:(?!\S.*\n-+\n).*\n)*
      | ^:(?:param|parameter|arg|argument|key|keyword|type)[ ].*\n(?:[ \t].*\n)*""",
    re.MULTILINE | re.VERBOSE,
)


def split(text: str) -> tuple[str, dict[str, str]]:
    text += "\n"
    sections = "".join(_ARGUMENTS.findall(text))
    arguments = docstring_parser.parse(f"Summary.\n\n{sections}").params
    described = {it.arg_name: it.description for it in arguments if it.description}
    return (_ARGUMENTS.sub("", text) if described else text).strip(), described
