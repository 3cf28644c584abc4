"""What every library wrapper shares: sessions, operand checks and bounded caches."""
