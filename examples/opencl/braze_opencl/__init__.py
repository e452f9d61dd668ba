"""Tells Braze where the device's two libraries are."""

from pathlib import Path

driver = Path(__file__).with_name("libBrazeOpenCLDriver.so")
backend = Path(__file__).with_name("libBrazeOpenCLBackend.so")
