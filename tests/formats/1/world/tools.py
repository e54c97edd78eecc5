from forkyard import Database, tool


@tool
def light(db: Database, id: int) -> str:
    """Light a lamp."""
    db.execute("update lamps set lit = 1 where id = :id", {"id": id})
    return "Lit."
