"""These routes list a job's rows and its stored predictions."""

from fastapi import APIRouter

router = APIRouter()
