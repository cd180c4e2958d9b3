"""Counts the objects in photos with asyncio. Calls in flight together share the server's batches.

python count_in_photos.py localhost:50051 photos/*.jpg
"""

import asyncio
import sys
from collections import Counter

from tubelet import AsyncClient


async def main(address: str, *photos: str) -> None:
    async with AsyncClient(address) as client:
        results = await asyncio.gather(*map(client.detect, photos))
    counts = Counter(label for result in results for label in result.detections.labels)
    for label, count in counts.most_common():
        print(count, label)


asyncio.run(main(*sys.argv[1:]))
