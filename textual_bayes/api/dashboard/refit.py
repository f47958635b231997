"""This page fits a job again."""

from fastapi import APIRouter

router = APIRouter()
