# The Chinook sample database (MIT licence): Chinook_Sqlite.sqlite from github.com/lerocha/chinook-database.
database: ${FORKYARD_CHINOOK}
now: 2026-03-02T09:30:00Z
