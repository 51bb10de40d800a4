"""Recurrent PPO and A2C over any sequence model."""
