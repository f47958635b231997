"""These routes fit a job again."""

from fastapi import APIRouter

router = APIRouter()
