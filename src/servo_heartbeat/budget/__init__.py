"""Money: the ledger, the three limits, and the meter that reserves before a model request leaves."""
