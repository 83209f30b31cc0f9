"""A number in a reply is read whole, or not at all."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgate.errors import UsageError
from agentgate.numerals import find_numbers, parse_number
from tests.checks.support import failure_message

WHOLE = {
    7250: [
        *(r"\boxed{7{,}250}", r"7\,250", r"$7,\!250$", "7\u202f250", "7\u00a0250", "7'250", "7’250", "7_250"),
        *("٧٬٢٥٠", "7.25k", "$7.25K", "7.25 thousand", r"7.25 \times 10^{3}", "7.25×10³", "7.250,00"),
        *("72\u200b50", "7250 m^2", "7250 m²", r"7250^\circ", "7250m", "7250千克"),
    ],
    125000: ["₹1,25,000", "Rs. 1,25,000.00", "1.25 lakhs", "125 000", "12.5万"],
    2_500_000: ["$2.5 million", "**2.5** Million", "€2.5M", "2.500.000", "2 500 000"],
    -40: [
        *(
            r"-\$40",
            "-US$40",
            "-**40**",
            "\u201140",
            "\uff0d40",
            "−₩40",
            "-R$ 40",
            "-USD 40",
            "$-40",
            "_-40_",
        ),
        *(r"-\boxed{40}", r"-\text{\$}40", "**-**$40", "minus 40", "is —40", "-<b>40</b>", "-\u200e40"),
    ],
    40: [
        "- 40",
        "- **40**",
        "order-40",
        "the total—40",
        "COVID-40",
        "the fee ($40.00)",
        "(40)",
        "a 40-day wait",
        "+40",
    ],
    -0.75: [r"-\frac{3}{4}", r"\dfrac{-3}{4}", "-.75", "-75e-2"],
}
WHOLE |= {
    1250: ["1，250", r"1\thinspace 250", r"1\text{,}250", "1&nbsp;250", "1250,00 €", "1.250,00 €", "1,250 €"],
    2_000_000: ["2 Mio", "2 Millionen", "2 millones", "200 万"],
    -7: ["-CHF7", "-kr 7", "&minus;7", r"\text{-}7"],
    64: ["64MB", "64KB", "64 K"],
}
UNREADABLE = [
    *("1.2K", "1.2M", "1.250 €", "1.250,-"),
    *("($40.00)", "$(40)", "(1,250)", "40-", "$40.00-"),
    "25,5",
    "0,125",
    "7 250",
    "1.2.3",
    "2^{10}",
    "10²",
    r"\sqrt{2}",
    r"2\pi",
    "2½",
    "1万5千",
    "12,3456",
]


@pytest.mark.parametrize(("number", "text"), [(key, text) for key, texts in WHOLE.items() for text in texts])
def test_a_number_is_read_whole(number, text):
    assert find_numbers(f"It is: {text}.") == [number]


@pytest.mark.parametrize("pick", ["only", "first", "last"])
@pytest.mark.parametrize("text", [*UNREADABLE, r"\frac{1}{0}", r"\frac{1.5}{2}"])
def test_no_part_of_an_unreadable_number_passes(text, pick):
    assert "one number" in failure_message({"number": {"max": 10**9}, "pick": pick}, f"It is {text}.")


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("**3**-**5**", [3, 5]),
        ("1,2,3", [1, 2, 3]),
        ("4/5", [4, None]),
        ("9 minus 4", [9, 4]),
        ("1, 250", [1, 250]),
    ],
)
def test_neighbouring_numbers_stay_apart(text, numbers):
    assert find_numbers(text) == numbers


def test_a_text_is_a_number_only_as_a_whole():
    texts = [" $1,200.50 ", "25%", "+5", "$-5", "5 €", "500 USD", "#DIV/0!", "<5", "25,5", "1,2,3", ""]
    assert list(map(parse_number, texts)) == [1200.5, 25, 5, -5, 5, 500, *[None] * 5]


@given(st.integers(-(10**25), 10**25), st.sampled_from([",", "{,}", r"\,", "\u202f", "'", ""]))
def test_any_grouping_gives_the_same_whole_number(number, mark):
    assert parse_number(f"{number:,}".replace(",", mark)) == number


@given(st.text("0123456789.,-e^{}\\$k ²/万'", max_size=12))
def test_any_text_gives_finite_numbers(text):
    assert all(number is None or abs(number) <= 1e300 for number in find_numbers(text))


@pytest.mark.parametrize("expected", ["at most 5", "No more than $5", "5 or more", "5 days or less", "5+"])
def test_a_bound_in_words_is_not_an_expected_number(expected):
    with pytest.raises(UsageError, match="comparison"):
        failure_message({"number": expected}, "5")


def test_a_worked_answer_may_begin_like_a_bound():
    assert failure_message({"number": "Over 3 days she reads 5", "pick": "last"}, "5") is None
