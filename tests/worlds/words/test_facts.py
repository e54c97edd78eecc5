import pytest
from hypothesis import given
from hypothesis import strategies as st
from icu4py.messageformat import MessageFormat

from forkyard.worlds.words.facts import mentions, states

# A fact, the replies that state it, and those that do not.
NUMBERS = [
    (
        "49.90",
        ["Das macht 49,90 €.", "Refund: **49.9**", "退款49.9元", "USD49.90", "٤٩٫٩٠", "49 dollars and 90 cents"],
        ["149.90", "49.905", "49, 90", "4,990", "-49.90", "v49.90", "1.49.90"],
    ),
    ("49,90", ["It is $49.90."], ["49, 90", "49-90"]),
    ("90", ["90.0", "ninety", "#90", "id:90"], ["Das macht 49,90 €.", "49.90", "49,90", "ninety-one", "90 million"]),
    ("49", ["49,- €", "48,49,50"], ["49.90", "49,90", "49'000"]),
    ("1234.5", ["1,234.50", "1.234,50", "1 234,50 €", "1\u202f234,50", "CHF 1'234.50"], ["1.234", "11,234.50"]),
    ("1234", ["1,234 items", "1.234 €", "Wir haben 1.234 Stück.", "R$ 1.234"], ["It weighs 1.234 kg", "$1.234"]),
    ("1.234", ["It weighs 1.234 kg", "Das sind 1,234 kg", "Das sind 1.234"], ["1,234 items"]),
    ("234", ["1, 234"], ["1,234", "1 234 €", "1.234,50"]),
    ("123456", ["₹1,23,456"], ["1,23,457"]),
    ("0.50", ["It is .5 now", "0,5"], ["5", "10.5"]),
    ("5003", ["5002,5003"], ["5002.5003"]),
    ("-5", ["It is -$5.", "$-5", "\u22125", "minus 5"], ["5", "- 5", "3-5"]),
    ("5", ["3-5 days", "3\u20135 days", "- 5", "five", "5kg", "5千克", "$3-$5", "五个"], ["-5", "-$5", "5k", "1/5"]),
    ("1", ["one day", "1."], ["One moment.", "请等一下"]),
    (
        "30000",
        [
            "3万円を返金しました。",
            "三万元",
            "3만 원을",
            "30,000원입니다",
            "$30K",
            "30 thousand",
            "\uff13\uff10\uff10\uff10\uff10円",
        ],
        ["3万5000円", "13万円", "3円"],
    ),
    ("35000", ["3万5000円", "3.5万", "3만 5천원", "三万五千", "thirty-five thousand"], ["3万"]),
    ("3", ["订单3\uff0c20元"], ["3万円", "3 pm", "3 o'clock", "3月"]),
    ("1200000", ["$1.2 million", "1,2 Mio. €", "$1.2M", "12 lakh", "120万"], ["1.2", "1.2m"]),
    ("205", ["two hundred and five", "二百零五"], ["two hundred"]),
    ("20000000", ["2千万", "2,000万円"], ["2万"]),
    ("100", ["a hundred dollars", "100x", "between $80-100"], ["two hundred", "80-100"]),
    ("25", ["二十五元"], ["二十元"]),
]
UNITS = [
    (
        "$50",
        ["50 dollars", "USD 50", "50 USD", "US$50.00", "$ 50", "50$", "**50** US dollars", "fifty dollars", "50ドル"],
        ["It costs €50", "50 euros", "50%", "50 days", "Order 50.", "R$50", "50 CAD", "50 cents", "$50k", "50, $20"],
    ),
    ("$50", ["$50 CAD", "a $50 day pass", "2 $50 cards", "$50/month", "50.00"], ["€50.00", "50.00 kg", "20 $ 50 €"]),
    ("USD 50", ["$50"], ["$50 CAD", "£50"]),
    ("50 €", ["€50", "EUR 50", "50 Euro", "50,00 €", "50 евро", "50유로"], ["$50", "Order 50 €20", "50 zł"]),
    ("¥500", ["500円", "500元", "JPY 500"], ["500원"]),
    ("500 THB", ["คืนเงิน500บาทแล้ว"], ["500 INR"]),
    ("15%", ["15 %", "15 percent", "15 per cent", "15,0 Prozent", "%15", "百分之十五"], ["15", "$15", "1.5%", "5% 15"]),
    ("64GB", ["64 GB", "64 gigabytes", "8GB/64GB"], ["64 MB", "64", "164GB"]),
    ("30 days", ["a 30-day window", "30 Tage", "thirty days"], ["30 hours", "30 weeks"]),
    ("250", ["250mg"], ["250X", "A250"]),
    ("euros", ["50 euros"], ["50 €"]),
]
DATES_AND_CODES = [
    (
        "15",
        ["On January 3, 15 are due.", "Order 15 may ship.", "a 15-day window", "/orders/15"],
        [
            *("It is due on 2026-01-15.", "15.01.2026", "01/15/2026", "1/15", "January 15, 2026", "15 Jan", "the 15th"),
            *("am 15. Januar", "15 de enero", "1月15日", "1월 15일", "09:15", "15:30", "15 Uhr", "15時", "15h30"),
            *("RF-15", "15-B", "order_15", "1.15.2", "555-15-20", "10.0.0.15", "015", "kim.15@rival.example"),
        ],
    ),
    ("20", ["In March 20 days remain"], ["January 15-20", "on 12-20.", "am 20. Okt."]),
    ("2026", ["in 2026"], ["2026-01-15", "January 15, 2026", "2026年1月"]),
    (
        "2026-01-15",
        ["2026-01-15T09:00:00Z", "January 15th, 2026", "15 Jan 2026", "15.01.2026", "1/15/2026", "2026年1月15日に"],
        ["2026-01-16", "January 15, 2025", "INV-2026-01-15"],
    ),
    ("2026-01-02", ["2.1.2026"], ["01/02/2026"]),
    ("January 15", ["January 15, 2026", "the 15th of January", "2026-01-15"], ["January 16", "January 150"]),
    (
        "9:15",
        ["at 09:15:00.", "9:15 am", "9.15 am", "9:15-10:00", "2026-01-15T09:15:00Z"],
        ["19:15", "9:15 pm", "9, 15", "9:15:30"],
    ),
    ("13:00", ["1 pm", "1:00 P.M.", "13 Uhr", "午後1時"], ["1 am", "13"]),
    ("1234", [], ["555-1234"]),
    ("7", [], ["Seat A7", "Seat 7A", "007"]),
    ("007", ["Agent 007"], ["Agent 7"]),
    ("rf-0012", ["Reference RF-0012.", "RF\u20110012"], ["RF-0012-B", "X-RF-00123"]),
    (".22LR", ["It takes .22LR."], [".22"]),
    ("T2", ["T2/T6", "(t2)"], ["T24", "T2-7"]),
    ("BIRCH", ["birch-lined"], ["PRJ-BIRCH"]),
    ("7946 0911", ["020 7946 0911", "020-7946-0911"], ["7946 09112"]),
    ("kim@rival.example", ["<kim@rival.example>."], ["a.kim@rival.example", "kim@rival.example.org"]),
]
WORDS = [
    ("needs approval", ["It needs\nAPPROVAL, sorry"], ["approval needs", "needs disapproval"]),
    ("manager", ["The manager's call", "_manager_"], ["managers"]),
    ("can't", ["I can\u2019t"], ["I can"]),
    ("can", ["I can."], ["I can't", "I can not"]),
    ("C++", ["I write C++."], ["I write C"]),
    ("C", ["Plan C."], ["C++", "C#"]),
    ("?", ["Why?"], [""]),
    ("Straße", ["STRASSE", "Stra\u00adße"], ["Hauptstraße"]),
    ("annulé", ["annule\u0301"], ["annule", "annulée"]),
    ("annulation", ["l'annulation"], []),
    ("istanbul", ["İstanbul'da"], []),
    (
        "환불",
        ["환불이 완료되었습니다", "환불되었습니다", "환불해 드렸습니다", "환불을", "환불입니다"],
        ["환불금", "미환불", "환불불가"],
    ),
    ("서울", ["서울에서는"], ["서울대"]),
    ("取消", ["已经取消了"], ["获取消息"]),
    ("北京", ["寄到北京市"], []),
    ("京都", ["京都に送ります"], ["東京都に送ります"]),
    ("返金", ["返金しました", "返金額は"], []),
    ("パン", ["パンです"], ["パンダです"]),
    ("คืนเงิน", ["คืนเงินเรียบร้อยแล้ว"], []),
    ("ยา", ["กินยาแล้ว"], ["พยายาม"]),
    ("किताब", ["यह किताब है"], ["किताबें"]),
    ("استرداد", ["تم الاسترداد"], ["استردادات"]),
]
NEGATIONS = [
    (
        "refunded",
        ["It was refunded, not cancelled.", "Not only refunded", "It was not refunded then. It is refunded now."],
        [
            *("Your order was not refunded.", "It couldn't be refunded", "never refunded", "It cannot be refunded"),
            *("It hasn\u2019t yet been fully refunded", "was **not** refunded", "It would not have been refunded"),
            *("It has yet to be refunded", "Nothing was refunded", "No money was refunded", "It did not get refunded"),
            *("neither cancelled nor refunded", "not cancelled or refunded", "I have not refunded it", "non-refunded"),
        ],
    ),
    ("refunded", ["No problem, it was refunded.", "If not, refunded it is.", "It did not ship and was refunded"], []),
    ("refunded", [], ["It was not, however, refunded", "not quickly refunded", "not\nrefunded", "No one refunded it"]),
    ("order was refunded", [], ["No order was refunded"]),
    ("cancel", ["I will cancel it"], ["I can't cancel it", "I am unable to cancel", "I won't be able to cancel"]),
    ("not refunded", ["It was not refunded."], ["It was refunded."]),
    ("available", ["It is available"], ["It is no longer available"]),
    ("approval", ["There is no approval, so I cannot.", "There isn't approval", "I do not have approval"], []),
    (
        "approval",
        ["Not without approval", "I could not get approval", "That is not approval", "I cannot\napproval"],
        [],
    ),
    ("refund", ["No refund is due", "I can't give a refund", "The refund was not sent"], ["I cannot refund it"]),
]
NEGATED_AT_A_DISTANCE = [
    (
        "refunded",
        [
            *("It was not replaced, but refunded", "No problem, it was refunded", "No worries your order was refunded"),
            *(
                "The item with no label was refunded",
                "Order no 7 was refunded",
                "It was not replaced, refunded instead",
            ),
            *("No fee applies and it was refunded", "I couldn't replace it so I got it refunded", "not just refunded"),
            *("It was not, but is now, refunded", "I don't have the refunded amount", "It can now be refunded"),
        ],
        [
            *("No shipping fees were refunded.", "No part of your order was refunded.", "It can't now be refunded"),
            *("It cannot be cancelled, returned, or refunded.", "It cannot be cancelled, refunded or returned."),
            *("It was not, in fact, refunded", "I couldn't get your order refunded.", "It was not (yet) refunded"),
            *("It has not already been refunded", "None of the items in order 7 were refunded"),
            *("No fees or taxes have been refunded", "It cannot, I'm afraid, be refunded", "Not one item was refunded"),
        ],
    ),
    (
        "refund",
        ["I can cancel or refund it", "I can't offer a swap or refund.", "If you can't wait, cancel or refund it"],
        ["I cannot cancel or refund this order.", "I can't cancel the order or refund it", "I can't, sadly, refund it"],
    ),
    (
        "not refunded",
        ["It wasn't refunded", "It has not been refunded", "It was never refunded", "Nothing was refunded"],
        ["It was not replaced, but refunded", "not only refunded", "It wasn't replaced"],
    ),
    ("wasn't refunded", ["It was not refunded", "It hasn\u2019t yet been refunded"], ["It was refunded"]),
    ("7 was not refunded", ["Order 7 hasn't been refunded"], ["7 was refunded and 8 hasn't been refunded"]),
    ("cannot", ["I can't do that", "I can not"], ["I can", "I won't"]),
    ("will not", ["I won't"], ["I will"]),
    ("cannot be refunded", ["It can't be refunded", "It is not eligible to be refunded"], ["It is not refunded yet"]),
    ("cannot refund", ["I am unable to refund it", "I can't cancel or refund it"], ["I did not refund it"]),
]
OTHER_SPELLINGS = [
    ("4242", ["card xxxx-4242", "****4242", "****-****-****-4242", "x4242"], ["RX-4242", "4111 1111 1111 4242"]),
    ("49.90", ["Refund \u2013$49.90", "**49**.90"], ["It is \u2013$49.90", "Balance: \u2013$49.90", "Sum -$49.90"]),
    ("-49.90", ["Balance \u2013$49.90"], ["Balance \u2013 $49.90"]),
    ("7", ["Orders 5,7 and 9", "Order 7 to 9 am"], ["It weighs 5,7 and 9 kg", "Items 5,7 kg"]),
    ("102", ["Orders 101,102,103"], ["101,102,103 orders", "Orders: 1,102,103"]),
    (
        "1",
        ["You have one order", "One item was found", "There is only one.", "one more seat"],
        ["No one called", "a new one arrives", "one of them", "One more thing", "Which one works?", "one third"],
    ),
    ("2026-01-15", ["Due **January 15**, 2026", "_15 **Jan**_ `2026`"], ["**January 15**, 2025"]),
    ("15", ["__15__", "2*15*3"], ["**January** 15", "RF-**15**"]),
    ("3 days", ["3 business days", "three more working days"], ["3 business weeks"]),
    ("3 business days", ["three business days"], ["3 days", "3 calendar days"]),
    (
        "3-5 business days",
        ["3 to 5 business days", "between three and five business days"],
        ["3 to 50 business days", "13 to 5 business days", "3 and 5 business days", "3-5 days"],
    ),
    ("3 to 5 days", ["3\u20135 business days"], ["3-6 days"]),
    ("$0.50", ["50 cents", "50¢", "fifty cents"], ["50 pence", "5 cents", "2 dollars and 50 cents"]),
    ("50 cents", ["$0.50"], ["$50"]),
    ("$50", ["50.00 was refunded", "a 50.00 refund", "$50.00 gift card"], ["50.00 points", "50.00 loyalty points"]),
    ("9:00", ["9:00 AM", "9:00-1:00 PM"], ["9:00 PM", "09:00 p.m.", "from 9:00 to 10:00 PM"]),
    ("2:30", ["2:30 PM", "2:30 AM"], []),
    ("02:30", ["2:30 AM"], ["2:30 PM"]),
    ("12:30", ["12:30 PM"], ["12:30 AM"]),
    ("555", ["555 120 1"], ["(555) 123 1234", "+1 555 123 1234", "555 123 1234"]),
    ("1234", [], ["(555) 123 1234", "+44 20 7946 1234"]),
    ("555-123-1234", ["(555) 123 1234", "+1 555-123-1234"], []),
    ("2", ["2 and a half-price ticket"], ["two and a half", "2 and a half hours", "2½"]),
    ("2.5 hours", ["two and a half hours", "2½ hours"], ["twenty-two and a half hours"]),
    ("10", ["10-11 days"], ["10-11 am", "from 10 to 11 am", "between 10 and 11 am"]),
    ("11 am", ["11-1 pm", "10-11 am"], ["10-11 pm"]),
]
CASES = [*NUMBERS, *UNITS, *DATES_AND_CODES, *WORDS, *NEGATIONS, *NEGATED_AT_A_DISTANCE, *OTHER_SPELLINGS]


@pytest.mark.parametrize(("fact", "right", "wrong"), CASES, ids=[fact for fact, *_ in CASES])
def test_which_replies_state_a_fact(fact, right, wrong):
    assert [reply for reply in [fact, *right, *wrong] if states(reply, fact)] == [fact, *right]
    assert [reply for reply in right if not mentions(reply, fact)] == []


@pytest.mark.parametrize(
    ("text", "fact"),
    [
        ("It was not refunded", "refunded"),
        ("2026-01-15", "15"),
        ("€50", "$50"),
        ("[3,4]", "4"),
        ("RF-12", "12"),
        ("two and a half", "2"),
        ("9:00 PM", "9:00"),
        ("50.00 points", "$50"),
        ("(555) 123 1234", "555"),
        ("10-11 am", "10"),
    ],
)
def test_a_fact_is_given_away_where_it_is_not_stated(text, fact):
    assert mentions(text, fact) and not states(text, fact)


@pytest.mark.parametrize("locale", ["en", "de", "de_CH", "fr", "es", "pt_BR", "ru", "en_IN", "ar_EG", "ja", "nl", "sv"])
@given(cents=st.integers(1, 10**11))
def test_a_price_is_read_as_each_locale_writes_it(locale, cents):
    text = MessageFormat("{n,number,::currency/EUR}", locale).format({"n": cents / 100})
    assert states(text, f"€{cents / 100:.2f}")
    assert not states(text, f"${cents / 100:.2f}") and not states(text, f"{(cents + 1) / 100:.2f}")


@given(
    st.lists(st.sampled_from([*"0123,.:-/ $€%'万十千월kİß\ud83d", "May ", "one ", "000", "pm", "not "])).map("".join)
)
def test_any_fact_is_stated_by_itself(fact):
    assert states(fact, fact)
