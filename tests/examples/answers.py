"""What each example should give, worked out in plain Python with none of the examples' code."""

import csv
import json
import math
import statistics
import string
from collections import Counter, defaultdict, deque
from datetime import datetime
from itertools import pairwise


def words(line):
    strippable = "".join(set(line.lower()) - set(string.ascii_lowercase))
    return [word for token in line.lower().split() if (word := token.strip(strippable))]


def lines(paths):
    return [line for path in paths for line in path.read_text().splitlines()]


def wordcount(paths, limit=None):
    return list(Counter(word for line in lines(paths) for word in words(line)).items())


def mean(paths):
    numbers = defaultdict(list)
    for key, number in map(str.split, lines(paths)):
        numbers[key].append(int(number))
    return [(key, float(statistics.mean(values))) for key, values in numbers.items()]


def cooccur_pairs(paths, window="2"):
    reach = math.inf if window == "none" else int(window)
    near = (
        (a, b)
        for line in map(words, lines(paths))
        for i, a in enumerate(line)
        for j, b in enumerate(line)
        if 0 < abs(i - j) <= reach
    )
    return list(Counter(near).items())


def cooccur_stripes(paths, window="2"):
    matrix = defaultdict(dict)
    for (a, b), count in cooccur_pairs(paths, window):
        matrix[a][b] = count
    return list(matrix.items())


def sorted_bigrams(paths):
    return sorted(Counter(pair for line in lines(paths) for pair in pairwise(words(line))).items())


def relfreq(paths):
    totals = Counter(word for line in lines(paths) for word in words(line)[:-1])
    return [((a, b), count / totals[a]) for (a, b), count in sorted_bigrams(paths)]


def secondary_sort(paths):
    readings = sorted(
        (row["sensor"], datetime.fromisoformat(row["time"]), float(row["reading"]))
        for row in csv.DictReader(lines(paths))
    )
    return [
        ((sensor, time), (reading, reading - before[2] if before[0] == sensor else None))
        for before, (sensor, time, reading) in pairwise([(None,), *readings])
    ]


def sort(paths):
    return [(None, line) for line in sorted(lines(paths), key=str.encode)]


def inverted_index(paths, name=str):
    index = defaultdict(list)
    for path in sorted(paths):
        offset = 0
        for line in path.read_bytes().splitlines(keepends=True):
            found = words(line.decode())
            for word in set(found):
                index[word].append((name(path), offset, found.count(word)))
            offset += len(line)
    return list(index.items())


def join(paths):
    return [
        (catch["boat"], (boat["name"], boat["port"], catch["fish"], catch["kg"]))
        for boat in csv.DictReader(lines(paths[:1]))
        for catch in map(json.loads, lines(paths[1:]))
        if boat["id"] == str(catch["boat"])
    ]


def pmi(paths, threshold="2"):
    total = len(lines(paths))
    holding = defaultdict(set)
    for number, line in enumerate(lines(paths)):
        for word in words(line):
            holding[word].add(number)
    return [
        ((a, b), (math.log10((both / total) / (len(of_a) / total) / (len(of_b) / total)), both))
        for a, of_a in holding.items()
        for b, of_b in holding.items()
        if a != b and (both := len(of_a & of_b)) >= int(threshold)
    ]


def graph(paths):
    rows = [line.split() for line in lines(paths) if line and line[0] != "#"]
    links = {node: [] for row in rows for node in row}
    for node, *targets in rows:
        links[node] += targets
    return list(links.items())


def bfs(paths, source="1"):
    links, distances, queue = dict(graph(paths)), {source: 0}, deque([source])
    while queue:
        for target in links[node := queue.popleft()]:
            if target not in distances:
                distances[target] = distances[node] + 1
                queue.append(target)
    return list(distances.items())


def pagerank(paths, iterations="15", jump="0.15"):
    """The power method, in which a node with no links has one to every node."""
    links, jump = dict(graph(paths)), float(jump)
    ranks = dict.fromkeys(links, 1 / len(links))
    for _ in range(int(iterations)):
        before, ranks = ranks, dict.fromkeys(links, jump / len(links))
        for node, targets in links.items():
            for target in targets or links:
                ranks[target] += (1 - jump) * before[node] / len(targets or links)
    return list(ranks.items())


wordcount_inmapper = wordcount
relfreq_stripes = relfreq
