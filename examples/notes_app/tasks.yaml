- id: add
  query: Add the note "Buy milk".
  solution:
    - {tool: click, arguments: {point_2d: [50, 25]}}
    - {tool: write, arguments: {message: Buy milk}}
    - {tool: press_keys, arguments: {keys: [Enter]}}
- id: read
  query: What is the code?
  solution: []
  says: ["4821"]
