- id: lamp-1
  query: Light lamp 1.
  solution: [{tool: light, arguments: {id: 1}}]
  says: [lit]
  tags: [lamp]
- id: lamp-2
  query: Light lamp 2.
  solution: [{tool: light, arguments: {id: 2}}]
  says: [lit]
  tags: [lamp]
- id: lamp-3
  query: Light lamp 3.
  solution: [{tool: light, arguments: {id: 3}}]
  says: [lit]
  tags: [lamp]
