"""Regular expressions (PCRE) that read a request's JSON body inside HAProxy.

HAProxy's own `json_query` will not do: it takes the first of two `model` keys where the engines take the
last, and gives up on `\\/`, on `\\u4e2d` and on anything nested 20 deep. These read the body in linear
time, and match only where every engine would read it as they do. What does not match is refused.
None holds a space, so each can be the key of a line in a map file.
"""

from functools import cache

# Others, such as num_ctx, can make Ollama load the model anew, and its releases keep adding more.
SAMPLING_OPTIONS = (
    "frequency_penalty", "min_p", "mirostat", "mirostat_eta", "mirostat_tau", "num_keep", "num_predict",
    "penalize_newline", "presence_penalty", "repeat_last_n", "repeat_penalty", "seed", "stop",
    "temperature", "tfs_z", "top_k", "top_p", "typical_p",
)  # fmt: skip

_GAP = r"[\t\n\r\x20]*+"
_IS = f"{_GAP}:{_GAP}"
_START = rf"\A(?:\xef\xbb\xbf)?{_GAP}"
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_NESTED = "(?&nested)"
_CONTENTS = rf'(?:[^"{{}}\[\]]++|{_STRING}|{_NESTED})*+'
_DEFINITIONS = rf"(?(DEFINE)(?<nested>[{{\[]{_CONTENTS}[}}\]]))"
_VALUE = rf"(?>{_STRING}|{_NESTED}|[\w.+-]++)"
# ASCII with no escapes, since Go also matches keys by Unicode case folding.
_PLAIN_KEY = r'"[\x20!\x23-\x5b\x5d-\x7e]*+"'


def _object(*members: str) -> str:
    return rf"\{{(?:{_GAP}(?>{'|'.join(members)}){_GAP},?+)*+{_GAP}\}}"


def _member_other_than(*keys: str) -> str:
    return f'(?!"(?i:{"|".join(keys)})"){_PLAIN_KEY}{_IS}{_VALUE}'


def _document(*members: str, then: str = "") -> str:
    return rf"{_START}{_object(*members)}{_GAP}\z{then}{_DEFINITIONS}"


# Up to 32 pieces, each a run of text or an escape: about a kilobyte of prose.
_PROMPT_START = r'"((?:[^"\\]{1,32}+|\\.){0,32}+)'

_TO_JUDGE = ("n", "best_of", "prompt", "prompt_embeds", "previous_response_id", "conversation", "background")
TO_BE_JUDGED = "!"
"""Ends the fields of a body that may ask for several sequences, name its media or need a stored response."""

# HAProxy compiles an ACL's pattern so that only named groups capture.
HAS_PROMPT = _document(
    rf'"prompt"{_IS}(?(<prompt>)(*FAIL))(?!"")(?<prompt>{_STRING})',
    _member_other_than("prompt"),
    then="(?(<prompt>)|(*FAIL))",
)

# For ever, or for a minute or more. The edge then puts the server's own setting in its place.
_STAYS_LOADED = (
    r"(?:-[1-9]\d*+|[6-9]\d|[1-9]\d{2,}+)(?:\.\d++)?+(?![\w.+-])"
    r'|"(?:-[1-9]|[1-9][\d.]*+[mh](?!s)|(?:[6-9]\d|[1-9]\d\d++)s)[\w.]*+"'
)


def leaves_ollama_alone(context_tokens: int | None) -> str:
    options = [f'"(?:{"|".join(SAMPLING_OPTIONS)})"{_IS}{_VALUE}', f"{_PLAIN_KEY}{_IS}null"]
    options += [rf'"num_ctx"{_IS}{context_tokens}(?:\.0)?+(?![\w.+-])'] * bool(context_tokens)
    return _document(
        f'"options"{_IS}{_object(*options)}',
        f'"(?:options|keep_alive)"{_IS}null',
        f'"keep_alive"{_IS}(?:{_STAYS_LOADED})',
        _member_other_than("options", "keep_alive"),
    )


def spellings(text: str) -> str:
    """Matches every way to write `text` between the quotes of a JSON string."""
    return "".join(map(_character_spellings, text))


@cache
def _character_spellings(character: str) -> str:
    units = character.encode("utf-16-be").hex(" ", 2).split()
    literal = "".join(rf"\x{byte:02x}" for byte in character.encode())
    if character.isascii() and character.isalnum():
        literal = character
    backslash = {'"': r"\\", "\\": r"\\", "/": r"\\?"}.get(character, "")
    return f"(?:{backslash}{literal}|" + "".join(rf"\\u(?i:{unit})" for unit in units) + ")"


def _fields(*, harmless: bool) -> str:
    """With `harmless`, it matches only a body in which `requests.lua` would find nothing to refuse."""
    string = rf'(?!"{spellings("uuid")}"{_IS}(?!\{{)){_STRING}' if harmless else _STRING
    contents = _CONTENTS.replace(_STRING, string)
    instruction = (
        rf'\{{(?:{_GAP}(?!"role"){string}{_IS}{_VALUE}{_GAP},)*+'
        rf'{_GAP}"role"{_IS}"(?:system|developer)"{contents}\}}'
    )
    others = [_member_other_than("model")]
    if harmless:
        others = [
            rf'"(?:n|best_of)"{_IS}1(?![\w.+-])',
            f'"(?:{"|".join(_TO_JUDGE)})"{_IS}(?:null|false)',
            _member_other_than("model", *_TO_JUDGE),
        ]
    whole = _document(
        rf'"model"{_IS}(?(1)(*FAIL))(?|"((?:[^"\\\x00-\x1f]++|\\.)*+)"|()null)',
        rf'"(?:messages|input)"{_IS}\[((?:{_GAP}{instruction}{_GAP},)*+{_GAP}{_VALUE}){contents}\]',
        rf'"(?:prompt|input)"{_IS}(?={_PROMPT_START}){_STRING}',
        *others,
    )
    return whole.removesuffix(_DEFINITIONS) + _DEFINITIONS.replace(_STRING, string)


FIELDS = {_fields(harmless=True): r"\1\x0a\2\3", _fields(harmless=False): r"\1\x0a\2\3\x0a" + TO_BE_JUDGED}
"""Gives the model as the client spelled it and, on a second line, what every turn of a conversation repeats:
its messages up to the first that is no system prompt, or else the start of its prompt."""
