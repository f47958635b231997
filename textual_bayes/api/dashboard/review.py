"""These pages review predictions and rows."""

from fastapi import APIRouter

router = APIRouter()
