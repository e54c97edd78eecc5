# Every key is optional.
now: 2026-01-15T09:00:00Z    # the world's clock, in Python and in SQL
ignore: [outbox.body]        # columns that are not graded, such as free text
