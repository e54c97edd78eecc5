"""Ordinary application code: all that it takes from Forkyard is `@tool`."""

from datetime import datetime
from uuid import uuid4

from sqlalchemy import select
from store import Customer, Invoice, InvoiceLine, Playlist, PlaylistTrack, Session, Track

from forkyard import tool


@tool
def find_customer(email: str) -> dict | str:
    """Find a customer by email address."""
    with Session() as session:
        if not (found := session.scalar(select(Customer).where(Customer.email == email))):
            return "No customer has that address."
        return {"customer_id": found.id, "name": f"{found.first_name} {found.last_name}", "city": found.city}


@tool
def find_track(name: str) -> list[dict]:
    """Find tracks by name."""
    with Session() as session:
        tracks = session.scalars(select(Track).where(Track.name.ilike(name)).limit(3))
        return [{"track_id": track.id, "name": track.name, "price": track.price} for track in tracks]


@tool
def get_invoice(invoice_id: int) -> dict:
    """Get an invoice's date and total."""
    with Session() as session:
        invoice = session.get_one(Invoice, invoice_id)
        return {"date": invoice.date.date(), "total": invoice.total}


@tool
def set_phone(customer_id: int, phone: str) -> str:
    """Change a customer's phone number."""
    with Session.begin() as session:
        session.get_one(Customer, customer_id).phone = phone
    return "Saved."


@tool
def buy_track(customer_id: int, track_id: int) -> dict:
    """Sell one track to a customer."""
    with Session.begin() as session:
        customer, track = session.get_one(Customer, customer_id), session.get_one(Track, track_id)
        line = InvoiceLine(track_id=track.id, price=track.price)
        session.add(invoice := Invoice(customer_id=customer.id, address=customer.address, total=track.price))
        invoice.lines.append(line)
        session.flush()
        return {"invoice_id": invoice.id, "total": invoice.total}


@tool
def sell_gift_card(customer_id: int, amount: float) -> dict:
    """Sell a gift card of this many dollars to a customer."""
    with Session.begin() as session:
        customer, code = session.get_one(Customer, customer_id), str(uuid4())
        session.add(Invoice(customer_id=customer.id, date=datetime.now(), address=f"Gift card {code}", total=amount))
    return {"code": code}


@tool
def create_playlist(name: str) -> dict:
    """Create an empty playlist."""
    with Session.begin() as session:
        session.add(playlist := Playlist(name=name))
        session.flush()
        return {"playlist_id": playlist.id}


@tool
def add_to_playlist(playlist_id: int, track_id: int) -> str:
    """Add a track to a playlist."""
    with Session.begin() as session:
        playlist, track = session.get_one(Playlist, playlist_id), session.get_one(Track, track_id)
        session.add(PlaylistTrack(playlist_id=playlist.id, track_id=track.id))
    return "Added."
