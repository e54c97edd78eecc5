"""A list of notes, as a small web application on SQLite."""

import html
import os
import sqlite3
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

DATABASE = os.environ["DATABASE_URL"].removeprefix("sqlite:///")
PAGE = """<!doctype html><title>Notes</title>
<form method=post><input name=text aria-label=Note style="width: 200px; height: 30px"> <button>Add</button></form>
<ul>{}</ul>"""


class Notes(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        with sqlite3.connect(DATABASE) as db:
            items = "".join(f"<li>{html.escape(text)}" for (text,) in db.execute("select text from notes"))
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(PAGE.format(items).encode())

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        with sqlite3.connect(DATABASE) as db:
            db.executemany("insert into notes (text) values (?)", [(text,) for text in form.get("text", ())])
        self.send_response(303)
        self.send_header("Location", "/")
        self.end_headers()


ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Notes).serve_forever()
