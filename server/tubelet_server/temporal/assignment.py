"""Optimal assignment, callable from compiled code."""

import numpy as np
from numpy.typing import NDArray

from tubelet_server.boxes import Indices
from tubelet_server.compiling import compiled

UNMATCHED = -1


@compiled
def best_matching(gains: NDArray[np.float64]) -> Indices:
    """Return each row's column, or UNMATCHED, such that the gains sum to the most.

    gains: (R, C). Only pairs that gain more than 0 can match.

    Shortest augmenting paths (Jonker and Volgenant), in which a row may also step aside at no gain.
    A search touches only the columns that its rows could match, so sparse gains are quick.
    """
    rows, columns = gains.shape
    column_of, row_of = np.empty(rows, np.int64), np.empty(columns, np.int64)
    prices, distances = np.empty(columns, np.float64), np.empty(columns, np.float64)
    came_from = np.empty(columns, np.int64)
    reached = np.empty(columns, np.int64)  # those that are settled come first
    for column in range(columns):
        row_of[column], prices[column], distances[column] = UNMATCHED, 0.0, np.inf

    for start in range(rows):
        column_of[start] = UNMATCHED
        row, base, settled, count = start, 0.0, 0, 0
        shortest, last_row, last_column = 0.0, start, UNMATCHED  # so far, `start` steps aside
        while True:
            for column in range(columns):
                if gains[row, column] > 0:
                    distance = base + prices[column] - gains[row, column]
                    if distance < distances[column] and distance < shortest:
                        if distances[column] == np.inf:
                            reached[count] = column
                            count += 1
                        distances[column], came_from[column] = distance, row
            if settled == count:
                break
            nearest = settled
            for position in range(settled + 1, count):
                if distances[reached[position]] < distances[reached[nearest]]:
                    nearest = position
            column = reached[nearest]
            if distances[column] >= shortest:
                break
            if row_of[column] == UNMATCHED:
                shortest, last_row, last_column = distances[column], came_from[column], column
                break
            reached[nearest], reached[settled] = reached[settled], column
            settled += 1
            row = row_of[column]
            prices[column] -= distances[column]  # `shortest` is added below
            base, distances[column] = gains[row, column] - prices[column], -np.inf
            if base < shortest:
                shortest, last_row = base, row

        for position in range(count):
            distances[reached[position]] = np.inf
            if position < settled:
                prices[reached[position]] += shortest
        while True:
            column_of[last_row], freed = last_column, column_of[last_row]
            if last_column != UNMATCHED:
                row_of[last_column] = last_row
            if last_row == start:
                break
            last_row, last_column = came_from[freed], freed
    return column_of
