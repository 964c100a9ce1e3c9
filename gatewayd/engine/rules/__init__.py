"""The owner's rules, compiled into tables. `policy` applies their actions."""
