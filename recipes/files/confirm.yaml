# Every call must be made twice, so that an episode can get half way and then fail.
- confirm
