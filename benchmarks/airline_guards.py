"""Model-written, from the `guards` prompt and the even tasks alone. A missing fact always allows the call."""

import re
from datetime import datetime, timedelta

NOW = datetime(2024, 5, 15, 15, 0, 0)
TODAY = NOW.date().isoformat()

FREE_BAGS = {
    "regular": {"basic_economy": 0, "economy": 1, "business": 2},
    "silver": {"basic_economy": 1, "economy": 2, "business": 3},
    "gold": {"basic_economy": 2, "economy": 3, "business": 3},
}
PAYMENT_LIMITS = {"certificate": 1, "credit_card": 1, "gift_card": 3}
NEW_YORK_AIRPORTS = {"JFK", "LGA", "EWR"}

PAYMENT_WORDS = r"pay|paid|card|gift|credit|visa|certificate|refund|charge|method|original|ending in"
AIRLINE_CANCELLED_WORDS = (
    r"airline|cancell?ed|called off|scrapped|flight cancell?ation"
    r"|(second|2nd) (option|one|reason)|(option|number|reason) (2|two)|^\W*2\W*$"
)


# ---------- Reading the history ----------


def _results(history):
    """The tool calls that succeeded, oldest first."""
    return [e for e in history if e.get("role") == "tool" and not e.get("rejected")]


def _text(history, *roles):
    return "\n".join(e.get("text") or "" for e in history if e.get("role") in roles)


def _mentions(text, pattern):
    return re.search(pattern, text, re.IGNORECASE | re.MULTILINE) is not None


def _dicts(value):
    return [v for v in value if isinstance(v, dict)] if isinstance(value, list) else []


def _user(history, user_id):
    for event in reversed(_results(history)):
        if (
            event["tool"] == "get_user_details"
            and event["arguments"].get("user_id") == user_id
            and isinstance(event.get("result"), dict)
        ):
            return event["result"]
    return {}


def _reservations(history):
    """The latest known state of each reservation, by id."""
    found, new_cabins = {}, {}
    for event in _results(history):
        result = event.get("result")
        if not isinstance(result, dict) or "reservation_id" not in result:
            continue
        key = result["reservation_id"]
        found[key] = dict(result)
        # Results keep showing the old cabin after a cabin change.
        if event["tool"] == "update_reservation_flights":
            new_cabins[key] = event["arguments"].get("cabin")
        if new_cabins.get(key):
            found[key]["cabin"] = new_cabins[key]
    return found


def _reservation(history, arguments):
    return _reservations(history).get(str(arguments.get("reservation_id")), {})


def _was_reticketed(history, reservation):
    """Whether its flights or cabin were changed in this conversation."""
    return any(
        e["tool"] == "update_reservation_flights"
        and e["arguments"].get("reservation_id") == reservation.get("reservation_id")
        for e in _results(history)
    )


def _routes(history):
    """The origin and destination of each flight number seen in a result."""
    routes = {}

    def visit(value):
        if isinstance(value, list):
            for item in value:
                visit(item)
        elif isinstance(value, dict):
            if all(k in value for k in ("flight_number", "origin", "destination")):
                routes[value["flight_number"]] = (value["origin"], value["destination"])
            visit(value.get("flights"))

    for event in _results(history):
        visit(event.get("result"))
    return routes


def _segments(record):
    return sorted((str(f.get("flight_number")), str(f.get("date"))) for f in _dicts(record.get("flights")))


def _people(record):
    return sorted(
        (str(p.get("first_name")), str(p.get("last_name")), str(p.get("dob"))) for p in _dicts(record.get("passengers"))
    )


def _older_than_a_day(reservation):
    try:
        return NOW - datetime.fromisoformat(reservation["created_at"]) > timedelta(hours=24)
    except (KeyError, TypeError, ValueError):
        return False


def _city(airport):
    return "New York" if airport in NEW_YORK_AIRPORTS else airport


# ---------- Rules that several writes share ----------


def _route_problem(history, flights, trip):
    """How the flights fail to make the trip, if they do."""
    routes = _routes(history)
    legs = [routes.get(str(f.get("flight_number"))) for f in _dicts(flights)]
    if not legs or None in legs or not trip.get("origin") or not trip.get("destination"):
        return None
    starts = [_city(leg[0]) for leg in legs]
    ends = [_city(leg[1]) for leg in legs]
    origin, destination = _city(str(trip["origin"])), _city(str(trip["destination"]))
    if origin not in starts:
        return f"no flight leaves from {trip['origin']}"
    if destination not in ends:
        return f"no flight arrives at {trip['destination']}"
    if trip.get("flight_type") == "round_trip" and origin not in ends:
        return f"it is a round trip, and no flight returns to {trip['origin']}"
    if trip.get("flight_type") == "one_way" and sorted(starts) == sorted(ends):
        return "it is a one-way trip, and the flights return to where they start"
    return None


def _baggage_problem(arguments, user, cabin, passengers, already_paid=0, check_too_few=True):
    """Check the paid bags. If the membership is unknown, any tier may apply."""
    total, paid = arguments.get("total_baggages"), arguments.get("nonfree_baggages")
    if not isinstance(total, int) or not isinstance(paid, int):
        return None
    if not 0 <= paid <= total:
        return "nonfree_baggages must be between zero and total_baggages. Recount the bags."
    if str(cabin) not in FREE_BAGS["regular"] or not passengers:
        return None
    membership = user.get("membership")
    tiers = [membership] if membership in FREE_BAGS else list(FREE_BAGS)
    free = [FREE_BAGS[tier][cabin] * passengers for tier in tiers]
    facts = f"{passengers} passenger(s) in {cabin}, membership: {membership or 'not looked up yet'}"
    if paid > max(total - min(free), already_paid, 0):
        return (
            f"Bags within the free allowance are not charged, and nonfree_baggages={paid} "
            f"charges for some that are free ({facts}). Work out the allowance from the "
            "policy and the user's profile, then correct the paid bags and the price."
        )
    if check_too_few and paid < total - max(free):
        return (
            f"Bags beyond the free allowance must be paid for, and {total - paid} free bags "
            f"exceed it ({facts}). Work out the allowance from the policy, then correct "
            "the bag counts to match what the user asked for and confirm any extra cost."
        )
    return None


def _unknown_payment_problem(history, user, payment_id):
    methods = user.get("payment_methods")
    if not methods or payment_id in methods:
        return None
    if any(e["tool"] == "send_certificate" and payment_id in str(e.get("result")) for e in _results(history)):
        return None
    return (
        f"Payment methods must already be in the user's profile, and {payment_id} is not. "
        "Ask the user to choose one from the profile."
    )


def _cancelled_problem(reservation):
    if reservation.get("status") == "cancelled":
        return (
            "This reservation is already cancelled, so it cannot be changed or cancelled "
            "again. Check the reservation id, or tell the user so."
        )
    return None


# ---------- Guards ----------


def guard_book_reservation(call, history):
    """Passenger and payment limits, the route, the bag allowance, and no double booking."""
    if call["tool"] != "book_reservation":
        return None
    arguments = call["arguments"]
    user = _user(history, arguments.get("user_id"))
    passengers = len(_people(arguments))
    if passengers > 5:
        return (
            f"A reservation can have at most five passengers, and this has {passengers}. "
            "Tell the user so and ask how to proceed."
        )

    payment_ids = {str(p.get("payment_id")) for p in _dicts(arguments.get("payment_methods"))}
    for kind, limit in PAYMENT_LIMITS.items():
        count = sum(payment_id.startswith(kind) for payment_id in payment_ids)
        if count > limit:
            return (
                f"A reservation can use at most {limit} payment method(s) of type {kind}, "
                f"and this uses {count}. Agree on a payment within the limit with the user."
            )
    for payment_id in sorted(payment_ids):
        problem = _unknown_payment_problem(history, user, payment_id)
        if problem:
            return problem

    reservations = _reservations(history)
    for event in _results(history):
        if event["tool"] != "book_reservation" or not isinstance(event.get("result"), dict):
            continue
        earlier = reservations.get(event["result"].get("reservation_id"))
        if (
            earlier
            and earlier.get("status") != "cancelled"
            and _segments(earlier) == _segments(arguments)
            and _people(earlier) == _people(arguments)
        ):
            return (
                "These passengers are already booked on these flights in reservation "
                f"{earlier['reservation_id']}. Booking again would charge the user twice. "
                "Tell the user that the booking exists."
            )

    problem = _route_problem(history, arguments.get("flights"), arguments)
    if problem:
        return (
            f"The flights must match the origin, destination and trip type, but {problem}. "
            "Search for flights that make the trip and confirm them with the user."
        )
    return _baggage_problem(arguments, user, arguments.get("cabin"), passengers)


def guard_update_reservation_flights(call, history):
    """Basic economy keeps its flights, the trip stays the same, and the user picks a card."""
    if call["tool"] != "update_reservation_flights":
        return None
    arguments = call["arguments"]
    payment_id = str(arguments.get("payment_id"))
    if payment_id.startswith("certificate"):
        return (
            "A flight change is paid or refunded with one gift card or credit card, and "
            "this is a certificate. Ask the user which card to use."
        )
    reservation = _reservation(history, arguments)
    if not reservation:
        return None
    user = _user(history, reservation.get("user_id"))
    problem = _cancelled_problem(reservation) or _unknown_payment_problem(history, user, payment_id)
    if problem:
        return problem

    if _segments(arguments) != _segments(reservation):
        if reservation.get("cabin") == arguments.get("cabin") == "basic_economy":
            return (
                "Basic economy flights cannot be modified, and this changes the flights of "
                "a basic economy reservation. Tell the user so. Its cabin can be changed."
            )
        problem = _route_problem(history, arguments.get("flights"), reservation)
        if problem:
            return (
                f"A change must keep the origin, destination and trip type, but {problem}. "
                "List every segment of the trip, including those that are kept. If the user "
                "wants a different trip, say that this reservation cannot be changed to it."
            )

    cards = [m for m in user.get("payment_methods") or {} if not m.startswith("certificate")]
    used_before = [p.get("payment_id") for p in _dicts(reservation.get("payment_history"))]
    if (
        len(cards) > 1
        and used_before
        and payment_id not in used_before
        and _text(history, "user")
        and not _mentions(_text(history, "user", "assistant"), PAYMENT_WORDS)
    ):
        return (
            "The user must choose the payment or refund method for a change, and nobody "
            "has spoken of one. Ask the user which gift card or credit card to use."
        )
    return None


def guard_update_reservation_baggages(call, history):
    """Bags are added but not removed, and only those beyond the allowance are charged."""
    if call["tool"] != "update_reservation_baggages":
        return None
    arguments = call["arguments"]
    reservation = _reservation(history, arguments)
    if not reservation:
        return None
    user = _user(history, reservation.get("user_id"))
    problem = _cancelled_problem(reservation) or _unknown_payment_problem(
        history, user, str(arguments.get("payment_id"))
    )
    if problem:
        return problem

    total, current = arguments.get("total_baggages"), reservation.get("total_baggages") or 0
    if isinstance(total, int) and total < current:
        return (
            "Checked bags can be added but not removed, and this reservation already has "
            f"{current}. total_baggages is the new total, including the existing bags. "
            "If the user wants fewer bags, say that this is not possible."
        )

    # An upgrade that has not been made yet may raise the allowance.
    upgrade_may_follow = _mentions(_text(history, "user"), r"upgrad|business|cabin|class") and not _was_reticketed(
        history, reservation
    )
    return _baggage_problem(
        arguments,
        user,
        reservation.get("cabin"),
        len(_people(reservation)),
        already_paid=reservation.get("nonfree_baggages") or 0,
        check_too_few=not upgrade_may_follow,
    )


def guard_cancel_reservation(call, history):
    """A (basic) economy trip is cancelled only if unflown, and recently booked or insured."""
    if call["tool"] != "cancel_reservation":
        return None
    reservation = _reservation(history, call["arguments"])
    if not reservation:
        return None
    problem = _cancelled_problem(reservation)
    if problem:
        return problem

    # Business flights can always be cancelled.
    if reservation.get("cabin") not in ("basic_economy", "economy"):
        return None
    # A ticket that was just reissued may count as booked within the last 24 hours.
    if _was_reticketed(history, reservation):
        return None
    # No result shows that the airline cancelled a flight; only the user can say so.
    said = _text(history, "user")
    if not said or _mentions(said, AIRLINE_CANCELLED_WORDS):
        return None

    flown = [date for _, date in _segments(reservation) if date < TODAY]
    if flown:
        return (
            "Only a trip with no flown segment can be cancelled, and this one has a flight "
            f"on {min(flown)}, in the past. Do not cancel it. If the user still wants it "
            "cancelled, transfer to a human agent after handling their other requests."
        )
    if reservation.get("insurance") == "no" and _older_than_a_day(reservation):
        return (
            "A basic economy or economy reservation without insurance can be cancelled only "
            "within 24 hours of booking or if the airline cancelled the flight. This one "
            f"was booked at {reservation['created_at']}, over 24 hours ago, and has no "
            "insurance. Tell the user that it cannot be cancelled as it stands."
        )
    return None


def guard_send_certificate(call, history):
    """Only an eligible user is compensated, at the policy's rate per passenger."""
    if call["tool"] != "send_certificate":
        return None
    arguments = call["arguments"]
    amount = arguments.get("amount")
    wrong_amount = (
        "Compensation is $100 per passenger for a cancelled flight and $50 per "
        f"passenger for a delayed one, and {amount} fits neither. Check the "
        "passengers on the affected reservation and work out the amount again."
    )
    if isinstance(amount, (int, float)) and (amount <= 0 or amount % 50):
        return wrong_amount

    user = _user(history, arguments.get("user_id"))
    known = _reservations(history)
    ids = user.get("reservations") or []
    if not ids or any(key not in known for key in ids):
        return None  # The complaint may be about a reservation that has not been read.
    owned = [r for r in known.values() if r.get("user_id") == arguments.get("user_id")]

    # The complaint is about a trip that was named, or one that was due to start already.
    said = _text(history, "user", "assistant")
    affected = [
        r for r in owned if r["reservation_id"] in said or any(date <= TODAY for _, date in _segments(r))
    ] or owned
    if (
        affected
        and user.get("membership") == "regular"
        and not any(r.get("insurance") == "yes" or r.get("cabin") == "business" for r in affected)
    ):
        return (
            "A regular member who flies (basic) economy without insurance is not "
            "compensated. The profile shows a regular member, and the affected trip has "
            "neither insurance nor a business cabin. Tell the user that no certificate "
            "can be offered."
        )

    allowed = [rate * len(_people(r)) for r in owned for rate in (50, 100)]
    if allowed and isinstance(amount, (int, float)) and amount not in allowed:
        return wrong_amount
    return None
