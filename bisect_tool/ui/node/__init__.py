"""A node's facts as text, for `show` and `explore` alike. Names only ever go into `Text`, which has no markup."""
