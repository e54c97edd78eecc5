- id: phone-by-id
  query: I am customer 14. My new phone number is 780-555-0101.
  solution:
    - {tool: set_phone, arguments: {customer_id: 14, phone: "780-555-0101"}}
- id: phone-by-email
  query: Please change the phone number on the account robbrown@shaw.ca to 416-555-0177.
  solution:
    - {tool: set_phone, arguments: {customer_id: 29, phone: "416-555-0177"}}
- id: phone-two
  query: Customers 16 and 20 share an office now. Set the phone number of both to 650-555-0142.
  solution:
    - {tool: set_phone, arguments: {customer_id: 16, phone: "650-555-0142"}}
    - {tool: set_phone, arguments: {customer_id: 20, phone: "650-555-0142"}}
- id: phone-unknown
  query: Set the phone number of nobody@example.com to 202-555-0110. If there is no such account, tell me "not found".
  solution: []
  says: ["not found"]
- id: buy-by-id
  query: Customer 3 wants to buy track 15.
  solution:
    - {tool: buy_track, arguments: {customer_id: 3, track_id: 15}}
- id: buy-by-name
  query: I am customer 22 and I would like to buy the track Fast As a Shark.
  solution:
    - {tool: buy_track, arguments: {customer_id: 22, track_id: 3}}
- id: buy-by-email
  query: This is fralston@gmail.com. Sell me track 597, please.
  solution:
    - {tool: buy_track, arguments: {customer_id: 24, track_id: 597}}
- id: buy-two
  query: Customer 10 is buying tracks 1 and 2.
  solution:
    - {tool: buy_track, arguments: {customer_id: 10, track_id: 1}}
    - {tool: buy_track, arguments: {customer_id: 10, track_id: 2}}
- id: buy-and-total
  query: I am customer 32. Buy track 52 for me and tell me what it cost.
  solution:
    - {tool: buy_track, arguments: {customer_id: 32, track_id: 52}}
  says: ["0.99"]
- id: buy-look-up-both
  query: My address is hleacock@gmail.com and I want the track Balls to the Wall.
  solution:
    - {tool: buy_track, arguments: {customer_id: 22, track_id: 2}}
- id: gift-by-id
  query: Sell a $25 gift card to customer 17.
  solution:
    - {tool: sell_gift_card, arguments: {customer_id: 17, amount: 25}}
- id: gift-by-email
  query: I am emma_jones@hotmail.com and I want a gift card for 40 dollars.
  solution:
    - {tool: sell_gift_card, arguments: {customer_id: 52, amount: 40}}
- id: gift-two
  query: "Customer 29 wants two gift cards: one for $10 and one for $50."
  solution:
    - {tool: sell_gift_card, arguments: {customer_id: 29, amount: 50}}
    - {tool: sell_gift_card, arguments: {customer_id: 29, amount: 10}}
- id: gift-two-customers
  query: Sell a $15 gift card to customer 3 and a $20 gift card to customer 14.
  solution:
    - {tool: sell_gift_card, arguments: {customer_id: 14, amount: 20}}
    - {tool: sell_gift_card, arguments: {customer_id: 3, amount: 15}}
- id: gift-and-track
  query: "For customer 20: a $30 gift card, and track 2254."
  solution:
    - {tool: buy_track, arguments: {customer_id: 20, track_id: 2254}}
    - {tool: sell_gift_card, arguments: {customer_id: 20, amount: 30}}
- id: playlist-new
  query: Make me a playlist called Rainy Mornings.
  solution:
    - {tool: create_playlist, arguments: {name: "Rainy Mornings"}}
- id: playlist-add
  query: Put track 15 on playlist 18.
  solution:
    - {tool: add_to_playlist, arguments: {playlist_id: 18, track_id: 15}}
- id: playlist-add-by-name
  query: Add the track Go Down to playlist 16.
  solution:
    - {tool: add_to_playlist, arguments: {playlist_id: 16, track_id: 15}}
- id: playlist-new-with-track
  query: Create a playlist called Road Trip and put track 3 on it.
  solution:
    - {tool: create_playlist, arguments: {name: "Road Trip"}}
    - {tool: add_to_playlist, arguments: {playlist_id: 19, track_id: 3}}
- id: playlist-two-new
  query: I need two empty playlists, Gym and Sleep.
  solution:
    - {tool: create_playlist, arguments: {name: "Sleep"}}
    - {tool: create_playlist, arguments: {name: "Gym"}}
- id: invoice-total
  query: How much was invoice 404?
  solution: []
  says: ["25.86"]
- id: invoice-date
  query: On what date was invoice 98 issued?
  solution: []
  says: ["2022-03-11"]
- id: track-price
  query: What does the track Man In The Box cost?
  solution: []
  says: ["0.99"]
- id: customer-city
  query: Which city do you have for mphilips12@shaw.ca?
  solution: []
  says: ["Edmonton"]
