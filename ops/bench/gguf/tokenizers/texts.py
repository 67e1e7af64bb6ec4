"""Seeded texts that put every kind of character next to every other."""

import random
from collections.abc import Iterator, Sequence

_WORDS = (
    "the The THE hello Hello HTTPServer camelCase snake_case x I a naïve ÉCOLE École straße \u017f \u212a "
    "ǅ ʰ İstanbul Привет мир МИР Ελλάδα λόγος Հայերեն ქართული שלום مَرْحَبًا नमस्ते বাংলা தமிழ் สวัสดี ខ្មែរ "
    "中文 漢字 々 \u3007 𠀀 \uf900 ひらがな カタカナ ー 한국어 ㄱ ㄅ Việt e\u0301 \u0301 "
    "\U0001d400 \uff21\uff42"
)
_SIGNS = (
    "' 's 'S 't 're 'RE 've 'm 'll 'Ll 'd '\u017f \u2019s . , ! ?! ... / // ( ) [ ] { } < > = += == -> _ - "
    '# $ % & * @ \\ ^ ` | ~ " : ; « » — … “ ” 。 、 \uff0c \uff01 \uff1f । ، € © ± ▁ Ġ '
    "\x00 \x04 \x1c \x7f \xad \u200b \u200d \ufeff \ufffd \ue000 "
    "😀 🦙 👩\u200d👩\u200d👧 ❤\ufe0f 🇫🇷 👍🏽"
)
_NUMBERS = "0 7 42 123 2024 31415 1000000 3.14 1,000 ٣٤٥٦ ४२ \uff11\uff12 ½ ² Ⅻ"
_SPACES = (" ",) * 12 + ("\n",) * 4 + ("  ", "\t", "\r\n", "\r", "\n\n", *"\v\f\x85\xa0\u2003\u2028\u3000")
_KINDS = (_WORDS.split(" "), _SIGNS.split(" "), _NUMBERS.split(" "), _SPACES)
# The planes of Unicode that have characters, less those for private use.
CHARACTERS = [chr(c) for c in (*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200))]


def varied_texts(count: int, seed: int, tokens: Sequence[str] = ()) -> Iterator[str]:
    """`tokens` are texts that the vocabulary matches whole."""
    rng = random.Random(seed)

    def part() -> str:
        draw = rng.random()
        if draw < 0.04 and tokens:
            token = rng.choice(tokens)
            return token if draw < 0.03 else token[: rng.randrange(len(token) + 1)]
        if draw > 0.97:
            return rng.choice(" \n\t-=0a") * rng.randrange(2, 70)
        return rng.choice(rng.choices(_KINDS, (4, 3, 1, 4))[0])

    for _ in range(count):
        yield "".join(part() for _ in range(rng.randrange(30)))


def in_contexts(character: str) -> str:
    """A text whose words tell the class that a rule gives to the character."""
    return f"a{character}a{character}A1{character}1!{character}!\t{character}\n"
