"""These pages label a file."""

from fastapi import APIRouter

router = APIRouter()
