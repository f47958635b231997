"""These routes label a file on the workers."""

from fastapi import APIRouter

router = APIRouter()
