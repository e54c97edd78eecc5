import pytest

from forkyard.worlds.words.facts import mentions


@pytest.mark.parametrize(
    ("text", "fact"),
    [
        ("You get $8,276.23 back.", "8276.23"),
        ("You get 8276.230.", "$8,276.23"),
        ("Refund: **49.9**", "49.90"),
        ("It is 50.00 USD", "50"),
        ("It is .5 now", "0.50"),
        ("The balance is -$5.", "-5"),
        ("Order #7, items 3,4", "4"),
        ("It needs\nAPPROVAL, sorry", "needs approval"),
        ("The manager's call", "manager"),
        ("I can\u2019t", "can't"),
        ("Reference RF-0012.", "rf-0012"),
        ("It leaves at 09:15:00.", "9:15"),
        ("Between 3-5 days", "5"),
        ("退款49.9元", "49.90"),
        ("已经取消了", "取消"),
    ],
)
def test_a_fact_is_found(text, fact):
    assert mentions(text, fact)


@pytest.mark.parametrize(
    ("text", "fact"),
    [
        ("149.90", "49.90"),
        ("49.905", "49.90"),
        ("49.90", "49"),
        ("49.90", "90"),
        ("$8,276.23", "276.23"),
        ("$8,276.23", "8"),
        ("The balance is -5", "5"),
        ("Until 13:00.", "13"),
        ("Departs 07:58", "58"),
        ("Seat A7", "7"),
        ("Seat 7A", "7"),
        ("Agent 7", "007"),
        ("disapproval", "approval"),
        ("I can't", "can"),
        ("I write C", "C++"),
        ("approval needs", "needs approval"),
        ("", "?"),
    ],
)
def test_a_part_of_a_word_or_number_is_not(text, fact):
    assert not mentions(text, fact)
