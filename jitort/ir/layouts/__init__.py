"""How narrow elements lie in memory."""
