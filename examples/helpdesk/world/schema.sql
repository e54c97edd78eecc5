create table tickets (id integer primary key, status text not null, priority text not null, team text);
with recursive numbers(n) as (select 101 union all select n + 1 from numbers where n < 170)
insert into tickets select n, 'open', 'normal', null from numbers;
