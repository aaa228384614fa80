"""Normalize labels and verdicts to benign, an attack family or unlabelled."""

import difflib
import re

from .._utils.fields import clean_field
from .._utils.labels import ATTACK, BENIGN, UNLABELED

# CICIDS-2017's en dash appears as byte 0x96, as U+FFFD, or as U+FFFD misread as Latin-1.
_DASHES = re.compile("(?:[-\\s\u2010-\u2015\u2212\x96\ufffd]|\xef\xbf1\u20442)+")
BINARY_LABELS = {
    "0": BENIGN,
    "false": BENIGN,
    "no": BENIGN,
    "1": ATTACK,
    "true": ATTACK,
    "yes": ATTACK,
}

_ATTACK_WORDS = (
    "attack|malicious|malware|threat|intrusion|incident|anomal(y|ous)|suspicious|hostile|bad|evil"
)
# In a file these words may be a status, so they do not resolve which label is benign.
APPROVAL_PATTERN = "ok(ay)?|good|fine|safe|expected|allowed|authori[sz]ed"
# The patterns match whole labels, with spaces for underscores.
_SYNONYMS = {
    BENIGN: rf"(benign|normal|legit(imate)?|fp|false ?(pos(itive)?|alarm|alert))([ ,:;(/].*)?"
    r"|(benign|normal)traffic"
    rf"|(not?|non) ?(an? )?({_ATTACK_WORDS}|alarm|issue|problem)s?( traffic)?"
    rf"|harmless|clean|tn|true ?negative|negative|{APPROVAL_PATTERN}"
    r"|flow=(from )?(normal|legitimate).*",
    ATTACK: "tp|fn|true ?pos(itive)?|false ?negative|positive|confirmed",
    "botnet": r"flow=(from )?botnet.*",
    "malware": r"flow=(from )?malware.*",
    # In CTU-13, flows *to* a known host come from unknown ones, so they are unlabelled too.
    # LUFlow's outliers are neither benign nor confirmed.
    UNLABELED: r"|-1|\?+|background.*|flow=.*|outliers?|<?(no|not|un|non) ?label(l?ed)?>?"
    r"|needs? ?(manual ?)?(label|review)\w*|tbd|to ?do|pending|maybe|skip(ped)?|idk"
    r"|(un|not )(known|sure|clear|certain|decided|classified|reviewed|assigned|determined|set)"
    r"|(don.?t|do not) know|inconclusive",
    "backdoor": r"backdoors",
    "infiltration": r"infilteration",
}
ATTACK_NAME_PATTERN = re.compile(
    "attack|anomal|malic|malware|intrus|dos|flood|scan|sweep|probe|recon|bot(?!h)|brute|patator"
    "|exploit|inject|xss|infiltr|exfil|heartbleed|backdoor|worm|shellcode|fuzz|ransom|spoof|mirai"
    "|c&c|r2l|u2r|smurf|neptune"
)
# Common complete labels, which distinguish a new label from a truncated one.
_COMMON_LABELS = re.compile(
    "benign|normal|attack|malicious|malware|anomaly|bot(net)?|d?dos|(port ?)?scan|probe|worms?"
    "|brute ?force|exploits?|heartbleed|infiltration|backdoor|reconnaissance|neptune|smurf"
)
# A label that is a prefix of one of these is treated as truncated, even in a short file.
_TRUNCATION_CANDIDATES = (
    "benign normal attack malicious portscan botnet background reconnaissance neptune"
)


def family_name(label: object) -> str:
    """Normalize the name of an attack family as the reader does.

    Parameters
    ----------
    label : str
        A label or family, as a file or a person writes it.

    Returns
    -------
    str
        The name in lower case, with spaces for dashes and without a trailing dot. Labels that mean
        "no attack" give ``"benign"``, and empty or undecided ones give ``"unlabelled"``.

    Examples
    --------
    >>> family_name("Web Attack - XSS"), family_name("smurf."), family_name("Not Malicious")
    ('web attack xss', 'smurf', 'benign')
    """
    cleaned = clean_label(label)
    words = cleaned.replace("_", " ")
    synonyms = (name for name, pattern in _SYNONYMS.items() if re.fullmatch(pattern, words))
    return next(synonyms, cleaned)


def read_verdict(verdict: object) -> str | None:
    """Parse an analyst's free-text verdict on a flow.

    Parameters
    ----------
    verdict : str, bool, int or None
        Such as ``"FP"``, ``"ok"``, ``"TP"``, ``"Port Scan"``, ``"not sure"`` or a blank. Yes, true
        and 1 answer the question "is it an attack?".

    Returns
    -------
    str or None
        ``"benign"``, the name of an attack family, ``"attack"`` for an attack of no named family,
        or None for no verdict.

    Raises
    ------
    ValueError
        If the text is ambiguous, or looks like a misspelling of "benign".

    Examples
    --------
    >>> [read_verdict(text) for text in ["FP", "ok", "TP", "Port Scan", " "]]
    ['benign', 'benign', 'attack', 'port scan', None]
    """
    cleaned = clean_label(verdict).rstrip("!")
    name = (BINARY_LABELS | {"y": ATTACK, "n": BENIGN}).get(cleaned) or family_name(cleaned)
    if name == UNLABELED or (name != BENIGN and cleaned.endswith("?")):
        return None
    if re.fullmatch(rf"(an? |real )?({_ATTACK_WORDS})|(not|non) ?(benign|normal|ok)", name):
        return name if name == "malware" else ATTACK
    is_vague = re.fullmatch(r".|\W+|(in)?correct|wrong|right|(dis)?agree|ignored?|done", name)
    is_hedged = re.search(r"\b(not?|non|isn.?t|benign|normal|fp|ok|false|fine|harmless)\b", name)
    is_typo = difflib.get_close_matches(name, [BENIGN, "normal", "false positive"], cutoff=0.8)
    if name not in (BENIGN, "abnormal") and (is_vague or is_hedged or is_typo):
        raise ValueError(
            f"Is {str(verdict)[:60]!r} benign, or an attack? Write 'benign', 'attack' or the name "
            "of the attack, or leave it blank."
        )
    return name


def clean_label(label: object) -> str:
    """Normalize a label's case, dashes, trailing dots and integer notation."""
    text = (clean_field(label) or "").casefold()
    if integer_match := re.fullmatch(r"(-?\d+)(\.0*)?", text):
        return integer_match[1]
    return _DASHES.sub(" ", text).rstrip(". ").lstrip()


def is_truncated_label(label: str, n_rows_before: int) -> bool:
    """Return whether a new label on an unterminated last line is probably truncated.

    Short hand-edited files often lack the final newline, but long machine-written ones do not.
    """
    cleaned = clean_label(label)
    if (
        cleaned in BINARY_LABELS
        or _COMMON_LABELS.fullmatch(cleaned)
        or family_name(label) != cleaned
    ):
        return False
    return n_rows_before >= 20 or any(
        word.startswith(cleaned) for word in _TRUNCATION_CANDIDATES.split()
    )
