"""A music shop's models, as any SQLAlchemy application has them."""

import os
from datetime import datetime

from sqlalchemy import ForeignKey, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship, sessionmaker

Session = sessionmaker(create_engine(os.environ["DATABASE_URL"]))


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "Customer"
    id: Mapped[int] = mapped_column("CustomerId", primary_key=True)
    first_name: Mapped[str] = mapped_column("FirstName")
    last_name: Mapped[str] = mapped_column("LastName")
    email: Mapped[str] = mapped_column("Email")
    phone: Mapped[str | None] = mapped_column("Phone")
    address: Mapped[str | None] = mapped_column("Address")
    city: Mapped[str | None] = mapped_column("City")


class Track(Base):
    __tablename__ = "Track"
    id: Mapped[int] = mapped_column("TrackId", primary_key=True)
    name: Mapped[str] = mapped_column("Name")
    price: Mapped[float] = mapped_column("UnitPrice")


class InvoiceLine(Base):
    __tablename__ = "InvoiceLine"
    id: Mapped[int] = mapped_column("InvoiceLineId", primary_key=True)
    invoice_id: Mapped[int] = mapped_column("InvoiceId", ForeignKey("Invoice.InvoiceId"))
    track_id: Mapped[int] = mapped_column("TrackId")
    price: Mapped[float] = mapped_column("UnitPrice")
    quantity: Mapped[int] = mapped_column("Quantity", default=1)


class Invoice(Base):
    __tablename__ = "Invoice"
    id: Mapped[int] = mapped_column("InvoiceId", primary_key=True)
    customer_id: Mapped[int] = mapped_column("CustomerId")
    date: Mapped[datetime] = mapped_column("InvoiceDate", default=datetime.now)
    address: Mapped[str | None] = mapped_column("BillingAddress")
    total: Mapped[float] = mapped_column("Total")
    lines: Mapped[list[InvoiceLine]] = relationship()


class Playlist(Base):
    __tablename__ = "Playlist"
    id: Mapped[int] = mapped_column("PlaylistId", primary_key=True)
    name: Mapped[str] = mapped_column("Name")


class PlaylistTrack(Base):
    __tablename__ = "PlaylistTrack"
    playlist_id: Mapped[int] = mapped_column("PlaylistId", primary_key=True)
    track_id: Mapped[int] = mapped_column("TrackId", primary_key=True)
