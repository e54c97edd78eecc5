- id: two
  query: The small jug takes 3 litres and the big one 5. Leave exactly 2 litres in one of them.
  sizes: {small: 3, big: 5}
  goal: 2
  solution:
    - {tool: fill, arguments: {jug: big}}
    - {tool: pour, arguments: {source: big, target: small}}

- id: one
  query: The small jug takes 4 litres and the big one 9. Leave exactly 1 litre in one of them.
  sizes: {small: 4, big: 9}
  goal: 1
  solution:
    - {tool: fill, arguments: {jug: big}}
    - {tool: pour, arguments: {source: big, target: small}}
    - {tool: empty, arguments: {jug: small}}
    - {tool: pour, arguments: {source: big, target: small}}
