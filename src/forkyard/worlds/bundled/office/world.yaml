now: 2026-03-02T08:00:00Z
ignore: [sent.body, inbox.unread]  # the wording of a mail is free, and so is reading one
